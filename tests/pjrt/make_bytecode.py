"""Writes the MLIR bytecode in tests/data/pjrt. Run it by hand, with any JAX that ferry supports."""

import io
from pathlib import Path

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.interpreters.mlir import make_ir_context
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib.mlir.dialects import stablehlo

FOLDER = Path(__file__).parent.parent / "data" / "pjrt"

# The oldest plugin in the tests must be able to read the artifacts.
STABLEHLO_VERSION = "1.10.0"

GSPMD = """
module attributes {mhlo.num_partitions = 2 : i32, mhlo.num_replicas = 2 : i32} {
  func.func @main(%x: tensor<8xi32> {mhlo.sharding = "{devices=[2]<=[2]}"})
      -> (tensor<8xi32> {mhlo.sharding = "{devices=[2]<=[2]}"}) {
    %y = stablehlo.reverse %x, dims = [0] : tensor<8xi32>
    return %y : tensor<8xi32>
  }
}"""

INFEED = """
func.func @main() -> tensor<4xi32> {
  %start = stablehlo.after_all : !stablehlo.token
  %item:2 = "stablehlo.infeed"(%start) : (!stablehlo.token) -> (tensor<4xi32>, !stablehlo.token)
  return %item#0 : tensor<4xi32>
}"""

# The attribute's name appears, but not as the module's own.
DECOY = """
module @"stablehlo.infeed" attributes {mhlo.frontend_attributes = {mhlo.num_partitions = "2"}} {
  func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> attributes {mhlo.num_partitions = 2 : i32} {
    return %x : tensor<4xi32> loc("outfeed")
  }
}"""

WIDE_COUNTS = """
module attributes {a.b = dense_resource<blob> : tensor<1xi64>, mhlo.num_partitions = 300 : i64,
                   mhlo.num_replicas = 3 : i8} {}
{-# dialect_resources: {builtin: {blob: "0x400000000100000000000000"}} #-}"""


def portable(text: str) -> bytes:
    return bytes(stablehlo.serialize_portable_artifact_str(text, STABLEHLO_VERSION))


def plain(text: str, version: int) -> bytes:
    file = io.BytesIO()
    with make_ir_context():
        ir.Module.parse(text).operation.write_bytecode(file, desired_version=version)
    return file.getvalue()


def exported_with_shardy() -> bytes:
    sharding = NamedSharding(Mesh(np.array(jax.devices("cpu")), "x"), P("x"))
    reverse = jax.jit(lambda x: x[::-1], in_shardings=sharding, out_shardings=sharding)
    return jax.export.export(reverse)(np.zeros(8, np.int32)).mlir_module_serialized


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_traceback_in_locations_limit", 0)
    files = {
        "gspmd": portable(GSPMD),
        "shardy": exported_with_shardy(),
        "infeed": portable(INFEED),
        "decoy": portable(DECOY),
        "counts_v0": plain(WIDE_COUNTS, 0),
        "counts_v6": plain(WIDE_COUNTS, 6),
    }
    for name, data in files.items():
        (FOLDER / f"{name}.mlirbc").write_bytes(data)


if __name__ == "__main__":
    main()
