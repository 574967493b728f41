"""The heads of the classifiers whose encoders can be packed. Each reads the first token alone."""

from torch import nn
from transformers import PreTrainedModel

_TAKE_ALL_STATES = ("Camembert", "Esm", "Roberta", "XLMRoberta")


def head_of(model: PreTrainedModel) -> nn.Module | None:
    """What turns first tokens' states [rows, width] into logits, if this model's is known."""
    if not type(model).__module__.startswith("transformers."):
        return None
    family = type(model).__name__.removesuffix("ForSequenceClassification")
    as_rows_of_one_token = nn.Unflatten(0, (-1, 1))
    if family == "Bert":
        return nn.Sequential(as_rows_of_one_token, model.bert.pooler, model.classifier)
    if family == "DistilBert":
        return nn.Sequential(model.pre_classifier, nn.ReLU(), model.classifier)
    if family in _TAKE_ALL_STATES:
        return nn.Sequential(as_rows_of_one_token, model.classifier)
    return None
