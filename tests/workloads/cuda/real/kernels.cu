/* kernels SCENE: programs as users write them, which check the data that come back. */
#include <unistd.h>

#include <thread>
#include <vector>

#include "../../check.h"

#define OK(call) CHECK((call) == cudaSuccess)

enum { WORDS = 1024, BYTES = WORDS * sizeof(int) };

__global__ static void increment(int *words) { words[threadIdx.x] += threadIdx.x; }

/* Sends `host` to the device, and fetches what a kernel has made of it. */
static void round_trip(int *host, int *device, cudaStream_t stream) {
    OK(cudaMemcpyAsync(device, host, BYTES, cudaMemcpyDefault, stream));
    increment<<<1, WORDS, 0, stream>>>(device);
    OK(cudaMemcpyAsync(host, device, BYTES, cudaMemcpyDefault, stream));
}

static void round_trips(int *host, int *device, int count) {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    memset(host, 0, BYTES);
    for (int i = 0; i < count; i++) round_trip(host, device, stream);
    OK(cudaStreamSynchronize(stream));
    for (int i = 0; i < WORDS; i++) CHECK(host[i] == i * count);
}

static int *on_device() {
    int *words;
    OK(cudaMalloc(&words, BYTES));
    return words;
}

static int *pinned() {
    int *words;
    OK(cudaMallocHost(&words, BYTES));
    return words;
}

/* Each kind of memory has a bit of its own in the counts. */
static void memories() {
    int *host = (int *)aligned_alloc(4096, BYTES), *pooled, *managed;
    round_trips(host, on_device(), 1);
    OK(cudaHostRegister(host, BYTES, cudaHostRegisterDefault));
    round_trips(host, on_device(), 2);
    OK(cudaHostUnregister(host));
    round_trips(host, on_device(), 4);
    OK(cudaMallocAsync(&pooled, BYTES, 0));
    OK(cudaStreamSynchronize(0));
    round_trips(pinned(), pooled, 8);
    OK(cudaMallocManaged(&managed, BYTES));
    round_trips(pinned(), managed, 16);
    CHECK(cudaMemcpy(NULL, host, BYTES, cudaMemcpyHostToDevice) == cudaErrorInvalidValue);
}

static void threads() {
    std::vector<std::thread> all;
    for (int i = 0; i < 8; i++) all.emplace_back(round_trips, pinned(), on_device(), 2000);
    for (auto &thread : all) thread.join();
}

/* In the strictest mode, a call that is unsafe spoils the capture, on whichever thread. */
static void graph() {
    int *host = pinned(), *device = on_device(), *others[] = {pinned(), on_device()};
    cudaStream_t stream, other;
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    round_trip(others[0], others[1], other);
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    round_trip(host, device, stream);
    std::thread(round_trip, others[0], others[1], other).join();
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&runnable, graph));
    memset(host, 0, BYTES);
    for (int i = 0; i < 10; i++) OK(cudaGraphLaunch(runnable, stream));
    OK(cudaDeviceSynchronize());
    for (int i = 0; i < WORDS; i++) CHECK(host[i] == i * 10);
}

/* Says so, and then waits for a stream that never ends. */
static void stuck() {
    round_trips(pinned(), on_device(), 100);
    OK(cudaLaunchHostFunc(0, [](void *) { sleep(1), dprintf(1, "stuck\n"), pause(); }, NULL));
    OK(cudaDeviceSynchronize());
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    if (!strcmp(argv[1], "memories")) memories();
    if (!strcmp(argv[1], "threads")) threads();
    if (!strcmp(argv[1], "graph")) graph();
    if (!strcmp(argv[1], "stuck")) stuck();
    return 0;
}
