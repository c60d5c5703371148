"""A TorchScript file."""

import re

from vitbench.host.foreign.archive import Archive
from vitbench.records.finding import Finding, Kind
from vitbench.records.foreign import FileFacts

_OPTIMISED = Finding(
    Kind.LOAD_FAILED,
    "It comes from torch.jit.optimize_for_inference, whose MKLDNN weights torch saves and cannot load.",
    "Save the scripted or frozen model, and call optimize_for_inference after loading it.",
)


def facts_of(archive: Archive) -> FileFacts | None:
    if "constants.pkl" not in archive.names:
        return None
    is_optimised = re.search(r"ops\.prim\.(ConstantMKLDNNTensor|mkldnn_convolution)", archive.text(r"code/.*\.py"))
    return FileFacts(
        saved_on=archive.saved_on(*(name for name in ("data.pkl", "constants.pkl") if name in archive.names)),
        if_unloadable=_OPTIMISED if is_optimised else None,
    )
