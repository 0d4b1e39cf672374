"""Architecture presets, the vocabulary, the tokenizer and input coverage."""
