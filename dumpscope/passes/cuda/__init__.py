from dumpscope.model.claims import PassResult
from dumpscope.model.cuda import Cuda
from dumpscope.model.dump import Process
from dumpscope.passes.glibc import GlibcResult
from dumpscope.passes.options import Options


def read_cuda(process: Process, glibc: GlibcResult | None, options: Options) -> PassResult[Cuda | None] | None:
    return None
