"""The store's copies of tokenizers. Loading one needs neither transformers nor the network."""

from typing import TYPE_CHECKING

from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.records import Record

if TYPE_CHECKING:
    import tokenizers


def tokenizer_key(name: str) -> str:
    return f"tokenizers/{digest(name)}.json"


class StoredTokenizer(Record):
    """A tokenizer's definition, special tokens and limits."""

    name: str
    """As the `tokenizer` metadata of a column of ids gives it."""
    definition: str
    """In the JSON format of the `tokenizers` library."""
    encodes: bool = True
    """False where the real tokenizer is Python code, and the definition serves only to decode."""
    vocab_size: int
    pad_id: int | None = None
    eos_id: int | None = None
    unknown_id: int | None = None
    prefix: list[int] = []
    suffix: list[int] = []
    """`prefix` and `suffix` are the special tokens that go around a text."""
    max_length: int | None = None
    truncates_left: bool = False
    display_names: dict[str, str] = {}
    """For tokens that people know by another name, such as a gene's symbol for its id."""
    chat_templates: dict[str, str] | None = None
    """The Jinja templates by name, of which `default` is the usual one. None if not recorded."""
    named_tokens: dict[str, str] = {}
    """The spellings that a chat template can use, such as that of `eos_token`."""
    conversion: int = 0
    """Which version of the conversion made it. An older record is made again."""

    @staticmethod
    def load(store: Store, name: str) -> "StoredTokenizer | None":
        return store.read(StoredTokenizer, tokenizer_key(name))

    def save(self, store: Store) -> None:
        store.write(tokenizer_key(self.name), self)

    def backend(self) -> "tokenizers.Tokenizer":
        from tokenizers import Tokenizer

        backend = Tokenizer.from_str(self.definition)
        backend.no_truncation()
        backend.no_padding()
        return backend
