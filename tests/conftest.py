import os

import matplotlib

matplotlib.use("Agg")
# The tests already run one to a core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
