"""`encode` with counters, for each rank of `scale`: python -m benchmarks.counted INPUT OUTPUT."""

import json
import os
import pickle
import resource
import sys
from collections import Counter

import numpy as np

from benchmarks.common import MISTRAL
from dist_prep import encode
from dist_prep.cluster.launch import connect
from dist_prep.columns.texts import Texts
from dist_prep.encoders.encoder import Encoder

source, output, shuffle = sys.argv[1], sys.argv[2], "--shuffle" in sys.argv
comm, counts = connect(), Counter()


def watch(owner, name, count):
    original = getattr(owner, name)
    setattr(owner, name, lambda *args: counts.update(count(*args)) or original(*args))


def reduced(values, op):
    beat = len(values) == 5  # a phase's heartbeat: their number follows the time, not the data
    return {"beats": 1} if beat else {"collectives": 1, "sent": values.nbytes}


def swapped(outgoing, incoming):
    sizes = [data.nbytes for data in outgoing.values() if data.dtype == np.uint8]
    return {"messages": len(sizes), "shuffled": sum(sizes)}


def opened(event, args):
    if event == "open" and str(args[0]).startswith((source, os.path.dirname(output))):
        counts["opens"] += 1


watch(comm, "start_reduce", reduced)
watch(comm, "exclusive_sum", lambda values: {"collectives": 1, "sent": 8 * np.size(values)})
watch(comm, "gather", lambda value: {"collectives": 1, "sent": len(pickle.dumps(value))})
watch(
    comm, "broadcast", lambda v: {"collectives": 1, "sent": len(pickle.dumps(v)) * (not comm.rank)}
)
watch(comm, "swap", swapped)
watch(Encoder, "encode", lambda self, texts: {"work": int(Texts.of(texts).sizes.sum())})
sys.addaudithook(opened)
encode(source, output, tokenizer=MISTRAL, comm=comm, shuffle=shuffle, memory="64M", overwrite=True)
counts["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
if everyone := comm.gather(dict(counts)):
    print(json.dumps(everyone))
