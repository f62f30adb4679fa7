//! The activation functions that attributes name, in recurrent layers and FusedGemm. Each passes NaN on.

use wootz_graph::{Expr, Result};

use crate::node::Node;

/// Takes `x`, alpha and beta.
type Formula = fn(Expr, f64, f64) -> Expr;

/// Each function, with the default of each parameter that it has.
const FUNCTIONS: [(&str, &[f32], Formula); 11] = [
    ("Relu", &[], |x, _, _| x.max(0.0)),
    ("Tanh", &[], |x, _, _| x.tanh()),
    ("Sigmoid", &[], |x, _, _| 1.0 / (1.0 + (-x).exp())),
    ("Affine", &[1.0, 0.0], |x, alpha, beta| x * alpha + beta),
    ("LeakyRelu", &[0.01], |x, alpha, _| x.less(0.0).select(&x * alpha, &x)),
    ("ThresholdedRelu", &[1.0], |x, alpha, _| x.less(alpha).select(0.0, &x)),
    ("ScaledTanh", &[1.0, 1.0], |x, alpha, beta| (x * beta).tanh() * alpha),
    ("HardSigmoid", &[0.2, 0.5], |x, alpha, beta| (x * alpha + beta).min(1.0).max(0.0)),
    ("Elu", &[1.0], |x, alpha, _| x.less(0.0).select(x.expm1() * alpha, &x)),
    ("Softsign", &[], |x, _, _| &x / (x.abs() + 1.0)),
    ("Softplus", &[], |x, _, _| x.max(0.0) + (-x.abs()).exp().log1p()),
];

/// A function with its parameters.
#[derive(Clone, Copy)]
pub struct Activation {
    formula: Formula,
    parameters: [f64; 2],
    clip: Option<f64>,
}

impl Activation {
    /// The function of a gate's sum, which the attribute `clip` bounds.
    pub fn gate(self, sum: Expr) -> Expr {
        self.unclipped(self.clip.map_or(sum.clone(), |bound| sum.max(-bound).min(bound)))
    }

    pub fn unclipped(self, x: Expr) -> Expr {
        (self.formula)(x, self.parameters[0], self.parameters[1])
    }
}

/// The function that the attribute `activation` names, with a parameter from each of two more.
pub fn single_activation(node: &Node) -> Result<Activation> {
    node.claim("activation").ok_or_else(|| node.missing("activation"))?;
    // The operator ThresholdedRelu differs from a gate's at the threshold itself.
    let rows = FUNCTIONS.iter().filter(|row| row.0 != "ThresholdedRelu");
    let &(_, defaults, formula) = node.choice("activation", &rows.map(|row| (row.0, row)).collect::<Vec<_>>())?;
    let parameter = |name, k: usize| node.float_or(name, defaults.get(k).copied().unwrap_or(0.0));
    Ok(Activation {
        formula,
        parameters: [parameter("activation_alpha", 0)?, parameter("activation_beta", 1)?],
        clip: None,
    })
}

/// The `N` functions of each direction.
pub fn activations<const N: usize>(
    node: &Node,
    defaults: [&str; N],
    directions: usize,
) -> Result<Vec<[Activation; N]>> {
    let names = match node.strings("activations")? {
        Some(names) if !names.is_empty() => names,
        _ => defaults.repeat(directions).into_iter().map(Into::into).collect(),
    };
    // RNN's own default names a function for two directions, whatever the number in use.
    if names.len() != N * directions && (N, names.len()) != (1, 2) {
        return Err(node.error(format!("\"activations\" must name {} functions, not {}", N * directions, names.len())));
    }
    let clip = node.float("clip")?.map(f64::from);
    if let Some(clip) = clip.filter(|clip| clip.is_nan() || *clip <= 0.0) {
        return Err(node.error(format!("\"clip\" must be positive, but it is {clip}")));
    }
    let mut given = [node.floats("activation_alpha")?, node.floats("activation_beta")?]
        .map(|values| values.unwrap_or_default().iter());
    let mut functions = Vec::new();
    for name in &names[..N * directions] {
        let Some(&(_, defaults, formula)) = FUNCTIONS.iter().find(|row| row.0.eq_ignore_ascii_case(name)) else {
            let known = FUNCTIONS.map(|row| row.0).join(", ");
            return Err(node.error(format!("an activation must be one of {known}, but it is {name:?}")));
        };
        let parameter = |k: usize| defaults.get(k).map_or(0.0, |default| (*given[k].next().unwrap_or(default)).into());
        functions.push(Activation { formula, parameters: [0, 1].map(parameter), clip });
    }
    Ok(functions.as_chunks().0.into())
}
