"""An array library in CuPy's manner, whose arrays are in the CUDA simulator's device memory."""

import ctypes
from ctypes import POINTER, c_int, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import numpy as np

simulator = None


class DLManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int * 2),
        ("ndim", c_int),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("manager", c_void_p),
        ("deleter", c_void_p),
    )


def load(module):
    global simulator
    simulator = ctypes.CDLL(str(module))
    simulator.SimulatorAllocate.argtypes = (c_int, c_size_t)
    simulator.SimulatorAllocate.restype = c_void_p
    simulator.SimulatorCopy.argtypes = (c_int, c_void_p, c_void_p, c_size_t)
    simulator.SimulatorCopy.restype = ctypes.c_bool
    simulator.SimulatorFree.argtypes = (c_int, c_void_p)
    simulator.SimulatorBytesOverTheBus.restype = c_size_t


class Array:
    """It starts one element into its allocation, as a slice would."""

    fetched = 0  # Bytes, by asnumpy.

    def __init__(self, shape, dtype, gpu):
        self.shape, self.dtype, self.gpu = shape, np.dtype(dtype), gpu
        self.nbytes = int(np.prod(shape)) * self.dtype.itemsize
        self.block = simulator.SimulatorAllocate(gpu, self.nbytes + self.dtype.itemsize)
        self.start = self.block + self.dtype.itemsize
        self.exported = DLManagedTensor(self.block, (2, gpu), len(shape), 2)
        self.exported.bits, self.exported.lanes = 8 * self.dtype.itemsize, 1
        self.exported.shape = (c_int64 * len(shape))(*shape)
        self.exported.byte_offset = self.dtype.itemsize

    def __del__(self):
        simulator.SimulatorFree(self.gpu, self.block)

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self):
        new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
        exported.append(self)  # With no deleter, a consumer's hold cannot be counted.
        return new_capsule(("PyCapsule_New", ctypes.pythonapi))(
            ctypes.addressof(self.exported), b"dltensor", None
        )


exported = []


def copy(*arguments):
    if not simulator.SimulatorCopy(*arguments):
        raise RuntimeError("an illegal memory access")


def asarray(values, order="C", gpu=0):
    if isinstance(values, Array):
        return values
    values = np.asarray(values, order=order)
    array = Array(values.shape, values.dtype, gpu)
    copy(gpu, array.start, values.ctypes.data, array.nbytes)
    return array


def empty_like(array, order):
    return Array(array.shape, array.dtype, array.gpu)


def asnumpy(array):
    values = np.empty(array.shape, array.dtype)
    copy(array.gpu, values.ctypes.data, array.start, array.nbytes)
    Array.fetched += array.nbytes
    return values
