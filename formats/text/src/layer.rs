//! What a layer is called.

use logfile::Layer;

/// A layer's name in prose.
pub fn title(layer: Layer) -> String {
    match layer {
        Layer::MPIIO => "MPI-IO".into(),
        Layer::CUFILE => "cuFile".into(),
        Layer::CUDA_RUNTIME => "CUDA runtime".into(),
        Layer::OPENCL => "OpenCL".into(),
        _ if Layer::KNOWN.contains(&layer) => layer.name().to_uppercase(),
        _ => format!("layer {}", layer.0),
    }
}

/// A layer's name in JSON.
pub fn key(layer: Layer) -> String {
    if Layer::KNOWN.contains(&layer) { layer.name().into() } else { format!("layer_{}", layer.0) }
}
