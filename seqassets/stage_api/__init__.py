"""All that a stage may use of seqassets. Built-in stages use nothing more than a user's can.

Start with `stage.Stage`. A stage is given a `Task`, and writes to an `Output`.
"""

from seqassets.columns.kinds import Holds
from seqassets.columns.splits import is_held_out, split_precedence
from seqassets.errors import SeqassetsError, UsageError, import_extra, suggest
from seqassets.settings import Settings
from seqassets.stage_api.ahead import Ahead
from seqassets.stage_api.asker import SetAside
from seqassets.stage_api.asking import AskingStage, record_set_aside
from seqassets.stage_api.check_settings import MIN_COSINE, CheckSettings
from seqassets.stage_api.context import (
    find_tokenizer,
    load_gene_list,
    save_tokenizer,
    temporary_file,
)
from seqassets.stage_api.dropping import DroppingStage
from seqassets.stage_api.exchange import Decisions, Exchange, RowDecisions
from seqassets.stage_api.forecast import Forecast
from seqassets.stage_api.helpers import common_type, convert, read_lines, require_splits
from seqassets.stage_api.limits import Limit
from seqassets.stage_api.measuring import Compared, MeasuringStage, Similarity
from seqassets.stage_api.other_rows import OtherRows
from seqassets.stage_api.output import Output
from seqassets.stage_api.per_row import per_row
from seqassets.stage_api.pretrained_tokenizer import PretrainedTokenizer, load_auto_tokenizer
from seqassets.stage_api.published import Published, resource_identity
from seqassets.stage_api.resources import list_files, usual_files
from seqassets.stage_api.setting_types import (
    Column,
    File,
    InputAsset,
    OnlyFor,
    Other,
    Pretrained,
    RunOnly,
    TextColumn,
    Upstream,
)
from seqassets.stage_api.sql import aggregate_sql, check_sql, evaluate_sql, sql_columns, sql_limits
from seqassets.stage_api.stage import Stage
from seqassets.stage_api.task import Batch, Input, Task
from seqassets.store.file_names import FILE_NUMBER, numbered_name
from seqassets.store.hashing import digest
from seqassets.store.records import SPLIT_NAME
from seqassets.store.shards.rows import Rows
from seqassets.store.tokenizers import StoredTokenizer

__all__ = [
    "FILE_NUMBER",
    "MIN_COSINE",
    "SPLIT_NAME",
    "Ahead",
    "AskingStage",
    "Batch",
    "CheckSettings",
    "Column",
    "Compared",
    "Decisions",
    "DroppingStage",
    "Exchange",
    "File",
    "Forecast",
    "Holds",
    "Input",
    "InputAsset",
    "Limit",
    "MeasuringStage",
    "OnlyFor",
    "Other",
    "OtherRows",
    "Output",
    "Pretrained",
    "PretrainedTokenizer",
    "Published",
    "RowDecisions",
    "Rows",
    "RunOnly",
    "SeqassetsError",
    "SetAside",
    "Settings",
    "Similarity",
    "Stage",
    "StoredTokenizer",
    "Task",
    "TextColumn",
    "Upstream",
    "UsageError",
    "aggregate_sql",
    "check_sql",
    "common_type",
    "convert",
    "digest",
    "evaluate_sql",
    "find_tokenizer",
    "import_extra",
    "is_held_out",
    "list_files",
    "load_auto_tokenizer",
    "load_gene_list",
    "numbered_name",
    "per_row",
    "read_lines",
    "record_set_aside",
    "require_splits",
    "resource_identity",
    "save_tokenizer",
    "split_precedence",
    "sql_columns",
    "sql_limits",
    "suggest",
    "temporary_file",
    "usual_files",
]
