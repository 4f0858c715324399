import os

import matplotlib

from tests.quick_llvm import index_modules

index_modules()
matplotlib.use("Agg")
# The tests already run one to a core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
