"""The resize rule as an ONNX graph, so that no user of the export has to write it again."""

import onnx

from ..classifier.preprocessing import Preprocessing

OPSET = 18  # The first in which Resize can antialias.
MODES = {"bilinear": "linear", "bicubic": "cubic"}
LIKE_PILLOW = "antialias = 1, cubic_coeff_a = -0.5, exclude_outside = 1"


def resize_model(rule: Preprocessing, ir_version: int) -> onnx.ModelProto:
    """Upright uint8 `pixels` of any size in; the float `squares` that the network sees out."""
    return onnx.parser.parse_model(f"""
        <ir_version: {ir_version}, opset_import: ["" : {OPSET}]>
        resize (uint8[batch, height, width, 3] pixels)
            => (float[batch, {rule.size}, {rule.size}, 3] squares)
        <
            double stored_size = {{{rule.stored_size}.0}}, double crop = {{{float(rule.crop)}}},
            double half = {{0.5}}, double one = {{1.0}},
            float black = {{0.0}}, float white = {{255.0}},
            int64[2] plane_axes = {{2, 3}}, int64[2] size = {{{rule.size}, {rule.size}}}
        >
        {{
            bytes = Transpose <perm = [0, 3, 1, 2]> (pixels)
            photo = Cast <to = {onnx.TensorProto.FLOAT}> (bytes)
            leading = Shape <end = 2> (photo)
            shape = Shape <start = 2> (photo)
            sides = Cast <to = {onnx.TensorProto.DOUBLE}> (shape)

            # Shrink a large photo as the training images were shrunk.
            short_side = ReduceMin (sides)
            ratio = Div (stored_size, short_side)
            scale = Min (ratio, one)
            scaled_sides = Mul (sides, scale)
            stored_sides = Round (scaled_sides)
            stored_shape = Cast <to = {onnx.TensorProto.INT64}> (stored_sides)
            stored_sizes = Concat <axis = 0> (leading, stored_shape)
            shrunk = Resize <mode = "cubic", {LIKE_PILLOW}> (photo, "", "", stored_sizes)
            stored = Clip (shrunk, black, white)

            # Cut out the central square.
            stored_short_side = ReduceMin (stored_sides)
            exact_side = Mul (stored_short_side, crop)
            raised_side = Add (exact_side, half)
            whole_side = Floor (raised_side)
            side = Max (whole_side, one)
            margins = Sub (stored_sides, side)
            near_corner = Mul (margins, half)
            far_corner = Add (near_corner, side)
            starts = Cast <to = {onnx.TensorProto.INT64}> (near_corner)
            ends = Cast <to = {onnx.TensorProto.INT64}> (far_corner)
            centre = Slice (stored, starts, ends, plane_axes)

            sizes = Concat <axis = 0> (leading, size)
            resized = Resize <mode = "{MODES[rule.interpolation]}", {LIKE_PILLOW}> (
                centre, "", "", sizes
            )
            clipped = Clip (resized, black, white)
            planes = Round (clipped)
            squares = Transpose <perm = [0, 2, 3, 1]> (planes)
        }}
    """)
