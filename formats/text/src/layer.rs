//! What a layer is called.

use logfile::Layer;

/// A layer's name in prose.
pub fn title(layer: Layer) -> String {
    if layer.is_known() { layer.declaration().title.into() } else { format!("layer {}", layer.0) }
}

/// Several, as in `POSIX and STDIO`.
pub fn titles(layers: &[Layer]) -> String {
    layers.iter().map(|&layer| title(layer)).collect::<Vec<_>>().join(" and ")
}

/// A layer's name in JSON.
pub fn key(layer: Layer) -> String {
    if layer.is_known() { layer.name().into() } else { format!("layer_{}", layer.0) }
}
