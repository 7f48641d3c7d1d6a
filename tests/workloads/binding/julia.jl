# Writes by Julia's own streams, by `ccall` on libc's handle, and through a library that Julia loads
# with RTLD_DEEPBIND.
using Libdl

write("stream", zeros(UInt8, 4000))
fd = ccall((:open, "libc.so.6"), Cint, (Cstring, Cint, Cint), "ccall", 0o101, 0o600)
for _ in 1:8
    ccall((:write, "libc.so.6"), Cssize_t, (Cint, Ptr{UInt8}, Csize_t), fd, zeros(UInt8, 100), 100)
end
ccall((:close, "libc.so.6"), Cint, (Cint,), fd)
ccall(dlsym(dlopen(ARGS[1]), :by_linking), Cint, ())
if length(ARGS) > 1
    # MPICH's constants, and its functions by a handle, as MPI.jl has them.
    mpi = dlopen(ARGS[2], RTLD_LAZY | RTLD_GLOBAL)
    file = Ref{Ptr{Cvoid}}()
    ccall(dlsym(mpi, :MPI_Init), Cint, (Ptr{Cvoid}, Ptr{Cvoid}), C_NULL, C_NULL)
    ccall(dlsym(mpi, :MPI_File_open), Cint, (Cuint, Cstring, Cint, Cuint, Ref{Ptr{Cvoid}}), 0x44000000, "out", 5, 0x1c000000, file)
    ccall(dlsym(mpi, :MPI_File_write), Cint, (Ptr{Cvoid}, Cstring, Cint, Cuint, Int), file[], "12345", 5, 0x4c00010d, 1)
    ccall(dlsym(mpi, :MPI_File_close), Cint, (Ref{Ptr{Cvoid}},), file)
    ccall(dlsym(mpi, :MPI_Finalize), Cint, ())
end
