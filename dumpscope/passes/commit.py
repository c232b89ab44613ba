from dumpscope.model.claims import PassResult
from dumpscope.model.commit import Commit
from dumpscope.model.dump import Process
from dumpscope.passes.options import Options


def read_commit(process: Process, options: Options) -> PassResult[Commit | None] | None:
    return None
