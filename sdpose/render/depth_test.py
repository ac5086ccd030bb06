"""The rasterizer's innermost step in LLVM vector instructions: Numba does not vectorize spans of a few samples."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANE_COUNT = 8
EDGE_TOLERANCE = 1e-6  # in barycentric weight; keeps float32 rounding from opening gaps between faces


@intrinsic
def write_nearer_samples(
    typing_context: Any, inv_depth: Any, face_numbers: Any, index: Any, face_number: Any, values: Any, steps: Any
) -> Any:
    """Depth-test a face at `LANE_COUNT` consecutive samples. Only compiled code can call it.

    `inv_depth` (float32) and `face_numbers` (uint32) are C-contiguous buffers, and `index` is the first sample's flat
    index in them. `face_number` is written where the face is nearer. `values` holds the three barycentric weights and
    the inverse depth at the first sample, and `steps` their increments per sample. Bounds are not checked.
    """
    planes_type = types.UniTuple(types.float32, 4)
    signature = types.void(inv_depth, face_numbers, types.intp, types.uint32, planes_type, planes_type)

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: tuple) -> None:
        *buffers, index, face_number, values, steps = arguments
        floats, integers = ir.VectorType(ir.FloatType(), LANE_COUNT), ir.VectorType(ir.IntType(32), LANE_COUNT)

        def broadcast_scalar(scalar: ir.Value) -> ir.Value:
            vector = builder.insert_element(ir.VectorType(scalar.type, LANE_COUNT)(None), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(vector, vector, integers(None))

        def evaluate_plane(k: int) -> ir.Value:
            value, step = (broadcast_scalar(builder.extract_value(source, k)) for source in (values, steps))
            return builder.fadd(value, builder.fmul(step, floats(list(map(float, range(LANE_COUNT))))))

        depth_pointer, face_pointer = (
            builder.bitcast(
                builder.gep(context.make_array(kind)(context, builder, buffer).data, [index]), vector_type.as_pointer()
            )
            for kind, buffer, vector_type in zip(signature.args, buffers, (floats, integers), strict=False)
        )
        inv_depth = evaluate_plane(3)
        is_nearer = builder.fcmp_ordered(">", inv_depth, builder.load(depth_pointer, align=4))
        for k in range(3):
            is_inside = builder.fcmp_ordered(">=", evaluate_plane(k), floats([-EDGE_TOLERANCE] * LANE_COUNT))
            is_nearer = builder.and_(is_nearer, is_inside)
        for pointer, vector in ((depth_pointer, inv_depth), (face_pointer, broadcast_scalar(face_number))):
            builder.store(builder.select(is_nearer, vector, builder.load(pointer, align=4)), pointer, align=4)

    return signature, generate_code
