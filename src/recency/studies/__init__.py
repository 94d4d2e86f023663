"""One file per question: arrays in, a typed result out."""
