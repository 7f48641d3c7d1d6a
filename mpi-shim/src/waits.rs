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
    "MPI_Reduce"/7 "PMPI_Reduce"/7 "MPI_Gather"/8 "PMPI_Gather"/8
    "MPI_Gatherv"/9 "PMPI_Gatherv"/9 "MPI_Scatter"/8 "PMPI_Scatter"/8
    "MPI_Scatterv"/9 "PMPI_Scatterv"/9 "MPI_Allgather"/7 "PMPI_Allgather"/7
    "MPI_Allgatherv"/8 "PMPI_Allgatherv"/8 "MPI_Alltoall"/7 "PMPI_Alltoall"/7
    "MPI_Alltoallv"/9 "PMPI_Alltoallv"/9 "MPI_Alltoallw"/9 "PMPI_Alltoallw"/9
    "MPI_Neighbor_allgather"/7 "PMPI_Neighbor_allgather"/7
    "MPI_Neighbor_allgatherv"/8 "PMPI_Neighbor_allgatherv"/8
    "MPI_Neighbor_alltoall"/7 "PMPI_Neighbor_alltoall"/7
    "MPI_Neighbor_alltoallv"/9 "PMPI_Neighbor_alltoallv"/9
    "MPI_Neighbor_alltoallw"/9 "PMPI_Neighbor_alltoallw"/9 "MPI_Recv"/7 "PMPI_Recv"/7
    "MPI_Sendrecv"/12 "PMPI_Sendrecv"/12
    "MPI_Sendrecv_replace"/9 "PMPI_Sendrecv_replace"/9 => with_many_arguments,
}
.only_in(is_mpi);

fn with_few_arguments(call: &Intercepted<'_>) -> usize {
    // SAFETY: each of these has at most six.
    wait_for_peers(|| unsafe { call.real_in_registers() })
}

fn with_many_arguments(call: &Intercepted<'_>) -> usize {
    wait_for_peers(|| call.real())
}
