"""The stages `prompt` and `preference`. Start at `prompt.py`.

A template of plain text is filled by `fill_template`. A conversation is read by
`ConversationReader`, rendered by `ChatTemplate`, and labelled where `AnswerFinder` says.
"""
