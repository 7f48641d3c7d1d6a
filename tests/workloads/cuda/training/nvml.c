/* A stand-in for libnvidia-ml.so.1, with no more functions than iolens needs. A GPU's utilisation
 * is the share of the time since the last query in which the job ran kernels on it (board.h).
 *
 *   STANDIN_NVML_START=N    starting it returns this code
 *   STANDIN_NVML_SPARSE=1   it refuses to tell memory and PCIe traffic */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include "board.h"

static struct gpu *board;
static struct standin {
    const char *uuid;
    int64_t asked, busy;
} gpus[GPUS] = {{.uuid = "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf"},
                {.uuid = "GPU-b0b1b2b3-b4b5-b6b7-b8b9-babbbcbdbebf"}};

static int number(nvmlDevice_t device) { return (struct standin *)device - gpus; }

nvmlReturn_t nvmlInit_v2(void) {
    board = open_board();
    return getenv("STANDIN_NVML_START") ? atoi(getenv("STANDIN_NVML_START")) : NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    *count = GPUS;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    if (index >= GPUS) return NVML_ERROR_INVALID_ARGUMENT;
    *device = (nvmlDevice_t)&gpus[index];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    snprintf(uuid, length, "%s", gpus[number(device)].uuid);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    struct standin *gpu = &gpus[number(device)];
    int64_t busy = board[number(device)].busy, time = now();
    bool computing = busy < 0;
    busy += computing ? time : 0;
    int64_t share = 100.0 * (busy - gpu->busy) / (time - gpu->asked) + 0.5;
    share = share < 0 ? 0 : share > 100 ? 100 : share;
    *rates = (nvmlUtilization_t){.gpu = gpu->asked ? share : 100 * computing};
    gpu->asked = time, gpu->busy = busy;
    board[number(device)].queries++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    if (getenv("STANDIN_NVML_SPARSE")) return NVML_ERROR_NO_PERMISSION;
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memory->total = 8ULL << 30;
    memory->used = (1ULL + number(device)) << 30;
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t counter,
                                         unsigned *kilobytes) {
    if (getenv("STANDIN_NVML_SPARSE")) return NVML_ERROR_NOT_SUPPORTED;
    usleep(20000);
    *kilobytes = counter == NVML_PCIE_UTIL_RX_BYTES ? 3000 : 1000;
    return NVML_SUCCESS;
}
