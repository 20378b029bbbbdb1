"""What several shapes share: messages, prompts, templates, and chats written out in one string."""
