"""Loads what the frameworks' adapters load, as they do. Usage: adapters_test.py LIBRARY_FOLDER"""

import ctypes
import sys

BOTH = """HcclAllGather HcclAllGatherV HcclAllReduce HcclAlltoAll HcclAlltoAllV HcclBatchSendRecv
HcclBroadcast HcclCommActivateCommMemory HcclCommDeactivateCommMemory HcclCommDestroy
HcclCommInitClusterInfoConfig HcclCommInitRootInfoConfig HcclCommResume HcclCommSetMemoryRange
HcclCommUnsetMemoryRange HcclCommWorkingDevNicSet HcclCreateSubCommConfig HcclGetCommAsyncError
HcclGetCommConfigCapability HcclGetCommName HcclGetRootInfo HcclRecv HcclReduce HcclReduceScatter
HcclReduceScatterV HcclScatter HcclSend"""
MINDSPORE = """HcclBarrier HcclCommInitClusterInfo HcclGetErrorString HcclGetRankId HcclGetRankSize
HcclSetGlobalCommInfo HcomCreateGroup HcomDestroy HcomDestroyGroup HcomExecFinalize
HcomExecInitialize HcomGetGroupRankFromWorldRank HcomGetLocalRankId HcomGetLocalRankSize
HcomGetRankId HcomGetRankSize HcomGetWorldRankFromGroupRank"""
TORCH_NPU = """HcclCommDeregister HcclCommExchangeMem HcclCommInitAll HcclCommInitRootInfo
HcclCommRegister HcclSetConfig"""

libraries = {}
for name, functions in {
    "libhccl": f"{BOTH} {MINDSPORE} {TORCH_NPU}",
    "libhcomm": "HcclGroupStart HcclGroupEnd",
    "libacl_rt": "aclrtSetDevice aclrtGetSocName",
    "libmsprofiler": "aclprofInit",
}.items():
    libraries[name] = ctypes.CDLL(f"{sys.argv[1]}/{name}.so")
    missing = [one for one in functions.split() if not hasattr(libraries[name], one)]
    assert not missing, (name, missing)

# The libraries share their state.
assert libraries["libhcomm"].HcclGroupStart() == 0 == libraries["libhccl"].HcclGroupEnd()
