"""From a source to tokenized, labeled training examples."""
