import subprocess
import sys


def test_pyarrow_makes_arrays_without_pandas_which_still_works_when_asked_for():
    code = (
        "import sys, pyarrow as pa, seqassets.imports as i; i.keep_pyarrow_from_pandas()\n"
        "table = pa.table({'a': [1]}); print('pandas' in sys.modules, table.to_pandas().shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False (1, 1)\n"
