"""Repeat the paper's Appendix E, which trains a ResNet on two groups of classes in turn."""
