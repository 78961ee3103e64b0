"""What `helpers.on_ranks` runs on each rank."""

import pickle
import sys
import traceback
from pathlib import Path

from dist_prep.cluster.launch import connect
from tests.helpers import share_tokenizers

share_tokenizers()
folder, comm = Path(sys.argv[1]), connect()
try:
    function, args = pickle.loads((folder / "call").read_bytes())
    (folder / str(comm.rank)).write_bytes(pickle.dumps(function(comm, *args)))
    comm.reduce([0])
except BaseException:
    traceback.print_exc()
    comm.abort(1)
