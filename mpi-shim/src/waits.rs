//! The calls in which a rank waits for others. Only their time is counted, for the time account.

use interpose::{Intercepted, Table, routes};
use recorder::calls::wait_for_peers;

use crate::abi::is_mpi;

/// The routes of MPI's blocking communication.
pub static WAIT_ROUTES: Table = routes! {
    "MPI_Barrier" "PMPI_Barrier" "MPI_Bcast" "PMPI_Bcast"
    "MPI_Allreduce" "PMPI_Allreduce" "MPI_Scan" "PMPI_Scan"
    "MPI_Exscan" "PMPI_Exscan" "MPI_Reduce_scatter" "PMPI_Reduce_scatter"
    "MPI_Reduce_scatter_block" "PMPI_Reduce_scatter_block" "MPI_Send" "PMPI_Send"
    "MPI_Ssend" "PMPI_Ssend" "MPI_Probe" "PMPI_Probe"
    "MPI_Mprobe" "PMPI_Mprobe" "MPI_Mrecv" "PMPI_Mrecv"
    "MPI_Wait" "PMPI_Wait" "MPI_Waitall" "PMPI_Waitall"
    "MPI_Waitany" "PMPI_Waitany" "MPI_Waitsome" "PMPI_Waitsome"
    "MPI_Win_fence" "PMPI_Win_fence" "MPI_Win_wait" "PMPI_Win_wait"
    "MPI_Win_complete" "PMPI_Win_complete" "MPI_Win_unlock" "PMPI_Win_unlock"
    "MPI_Win_flush" "PMPI_Win_flush" "MPI_Win_flush_all" "PMPI_Win_flush_all" => with_few_arguments,
    "MPI_Reduce" "PMPI_Reduce" "MPI_Gather" "PMPI_Gather"
    "MPI_Gatherv" "PMPI_Gatherv" "MPI_Scatter" "PMPI_Scatter"
    "MPI_Scatterv" "PMPI_Scatterv" "MPI_Allgather" "PMPI_Allgather"
    "MPI_Allgatherv" "PMPI_Allgatherv" "MPI_Alltoall" "PMPI_Alltoall"
    "MPI_Alltoallv" "PMPI_Alltoallv" "MPI_Alltoallw" "PMPI_Alltoallw"
    "MPI_Neighbor_allgather" "PMPI_Neighbor_allgather"
    "MPI_Neighbor_allgatherv" "PMPI_Neighbor_allgatherv"
    "MPI_Neighbor_alltoall" "PMPI_Neighbor_alltoall"
    "MPI_Neighbor_alltoallv" "PMPI_Neighbor_alltoallv"
    "MPI_Neighbor_alltoallw" "PMPI_Neighbor_alltoallw" "MPI_Recv" "PMPI_Recv"
    "MPI_Sendrecv" "PMPI_Sendrecv" "MPI_Sendrecv_replace" "PMPI_Sendrecv_replace" => with_many_arguments,
}
.only_in(is_mpi);

fn with_few_arguments(call: &Intercepted<'_>) -> usize {
    // SAFETY: each of these has at most six.
    wait_for_peers(|| unsafe { call.real_in_registers() })
}

fn with_many_arguments(call: &Intercepted<'_>) -> usize {
    wait_for_peers(|| call.real())
}
