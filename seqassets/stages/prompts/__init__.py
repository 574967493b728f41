"""The stages `prompt` and `preference`. Start at `prompt.py`.

A text template gives `Examples`, and `Layout` their ids. A conversation is read by
`ConversationReader`, rendered by `ChatTemplate`, and labelled where `AnswerFinder` says.
"""
