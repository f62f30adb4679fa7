//! Convolution, pooling, resampling and normalisation of images.

use super::{MICROSOFT, row};
use crate::ops::Function::{Many, One};
use crate::ops::Types::{Any, Floats, Numbers};
use crate::ops::{Operator, conv, conv_transpose, normalize_image, pool, rearrange, resize, roi, warp, withdrawn};

const WITHDRAWN: &str = "Experimental until opset 10, and not in the standard since.";

pub const OPERATORS: &[Operator] = &[
    row("Affine", 1, Floats, One(withdrawn::affine)).note(WITHDRAWN),
    row("AffineGrid", 20, Floats, One(warp::affine_grid)),
    row("AveragePool", 7, Floats, One(pool::average_pool))
        .note("What a `ceil_mode` window covers past the pads never counts in the divisor."),
    row("BatchNormalization", 7, Floats, Many(normalize_image::batch_normalization))
        .note("Training mode from opset 14."),
    row("CenterCropPad", 18, Any, One(rearrange::center_crop_pad)),
    row("Col2Im", 18, Any, One(rearrange::col2im)),
    row("Conv", 1, Floats, One(conv::conv)),
    row("ConvTranspose", 1, Floats, One(conv_transpose::conv_transpose))
        .note("Up to 6 spatial axes. An output longer than the windows cover is extended at its end."),
    row("Crop", 1, Any, One(withdrawn::crop)).note(WITHDRAWN),
    row("DeformConv", 19, Floats, One(warp::deform_conv)),
    row("DepthToSpace", 1, Any, One(rearrange::depth_to_space)),
    row("FusedConv", 1, Floats, One(conv::fused_conv)).within(MICROSOFT),
    row("GlobalAveragePool", 1, Floats, One(pool::global_average_pool)),
    row("GlobalLpPool", 2, Floats, One(pool::global_lp_pool)),
    row("GlobalMaxPool", 1, Floats, One(pool::global_max_pool)),
    row("GridSample", 16, Any, One(warp::grid_sample)).note("Interpolated integers round to nearest."),
    row("GridSample", 1, Any, One(warp::grid_sample)).within(MICROSOFT),
    row("GroupNormalization", 18, Floats, One(normalize_image::group_normalization)),
    row("ImageScaler", 1, Floats, One(withdrawn::image_scaler)).note(WITHDRAWN),
    row("InstanceNormalization", 6, Floats, One(normalize_image::instance_normalization)),
    row("LRN", 1, Floats, One(normalize_image::lrn)),
    row("LpNormalization", 1, Floats, One(normalize_image::lp_normalization)),
    row("LpPool", 2, Floats, One(pool::lp_pool)),
    row("MaxPool", 1, Numbers, Many(pool::max_pool)).note("`Indices` gives the first of equal maxima."),
    row("MaxRoiPool", 1, Floats, One(roi::max_roi_pool)),
    row("MaxUnpool", 9, Floats, One(rearrange::max_unpool)).note("Indices count through the output's shape."),
    row("MeanVarianceNormalization", 9, Floats, One(normalize_image::mean_variance_normalization)),
    row("Resize", 10, Any, One(resize::resize)).note(
        "Sizes and coordinates are computed in f32. `roi` does not change the output's size. \
         Interpolated integers round to nearest.",
    ),
    row("RoiAlign", 10, Floats, One(roi::roi_align))
        .note("`max` takes the greatest weighted pixel, as the reference implementation does."),
    row("SpaceToDepth", 1, Any, One(rearrange::space_to_depth)),
    row("Upsample", 7, Any, One(resize::upsample)),
];
