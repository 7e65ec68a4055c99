"""What the engines are given: a fixed corpus, the vocabulary, chats, random text and all of Unicode."""
