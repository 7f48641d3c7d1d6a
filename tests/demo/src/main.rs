//! A simulation in miniature. Each step, every rank appends a line to a file of its own, and all
//! write their cells to one checkpoint. At the end each reads back its neighbour's cells.

mod file;

use std::error::Error;
use std::io::Write;
use std::path::PathBuf;

use mpi::traits::{Communicator, CommunicatorCollectives};

use crate::file::SharedFile;

const STEPS: usize = 4;
const CELLS: usize = 256 * 1024;

/// The cells of `rank` at `step`.
fn cells(rank: usize, step: usize) -> Vec<f64> {
    (0..CELLS).map(|cell| (rank * CELLS + cell + step) as f64).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: iolens-demo FOLDER")?);
    let universe = mpi::initialize().ok_or("MPI was already started")?;
    let world = universe.world();
    let (rank, ranks) = (world.rank() as usize, world.size() as usize);
    let place = |rank: usize, step: usize| (step * ranks + rank) * CELLS * size_of::<f64>();

    let mut progress = std::fs::File::create(folder.join(format!("progress.{rank}.txt")))?;
    let checkpoint_path = folder.join("checkpoint.dat");
    let checkpoint = SharedFile::open(&world, &checkpoint_path)?;
    for step in 0..STEPS {
        checkpoint.write_together(place(rank, step), &cells(rank, step))?;
        progress.write_all(format!("step {step} saved\n").as_bytes())?;
    }
    checkpoint.close()?;
    world.barrier();

    let checkpoint = SharedFile::open(&world, &checkpoint_path)?;
    let (neighbour, last) = ((rank + 1) % ranks, STEPS - 1);
    if checkpoint.read_alone(place(neighbour, last), CELLS)? != cells(neighbour, last) {
        return Err(format!("rank {rank} did not read what rank {neighbour} wrote").into());
    }
    checkpoint.close()?;

    if rank == 0 {
        let (written, read) = (place(0, STEPS) >> 20, place(0, 1) >> 20);
        println!("{ranks} ranks wrote {written} MiB through MPI-IO and read {read} MiB back");
    }
    Ok(())
}
