"""The paper's Appendix E: a ResNet trained on two groups of classes in turn."""
