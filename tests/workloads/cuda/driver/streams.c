/* The stand-in's streams, captures and events. */
#include "standin.h"

#include <stdlib.h>

CUstream stream_of(CUstream handle, bool per_thread) {
    static struct CUstream_st legacy;
    static __thread struct CUstream_st own;
    if (handle == CU_STREAM_PER_THREAD || (!handle && per_thread)) return &own;
    return !handle || handle == CU_STREAM_LEGACY ? &legacy : handle;
}

#define STREAM stream_of(handle, per_thread)

API(cuStreamCreate, , 2000, (CUstream * stream, unsigned flags),
    REQUIRE(current_context(), INVALID_CONTEXT);
    *stream = calloc(1, sizeof **stream); (*stream)->context = current_context())
API(cuStreamDestroy, _v2, 4000, (CUstream stream), free(stream))
TWINS(cuStreamGetCtx, , _ptsz, 9020, (CUstream handle, CUcontext *context),
      *context = STREAM->context ? STREAM->context : current_context())
TWINS(cuStreamQuery, , _ptsz, 2000, (CUstream handle), )
TWINS(cuStreamSynchronize, , _ptsz, 2000, (CUstream handle),
      REQUIRE(!STREAM->capturing, STREAM_CAPTURE_UNSUPPORTED); delay())
TWINS(cuStreamWaitEvent, , _ptsz, 3020, (CUstream handle, CUevent event, unsigned flags), )
TWINS(cuLaunchHostFunc, , _ptsz, 10000, (CUstream handle, CUhostFn function, void *data),
      function(data))

TWINS(cuStreamBeginCapture, _v2, _ptsz, 10010, (CUstream handle, CUstreamCaptureMode mode),
      REQUIRE(STREAM != stream_of(CU_STREAM_LEGACY, false), STREAM_CAPTURE_UNSUPPORTED);
      STREAM->capturing = true)
TWINS(cuStreamEndCapture, , _ptsz, 10000, (CUstream handle, CUgraph *graph),
      STREAM->capturing = false; *graph = NULL)
TWINS(cuStreamIsCapturing, , _ptsz, 10000, (CUstream handle, CUstreamCaptureStatus *status),
      *status = STREAM->capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE)

API(cuEventCreate, , 2000, (CUevent * event, unsigned flags), *event = malloc(1))
API(cuEventDestroy, _v2, 4000, (CUevent event), free(event))
TWINS(cuEventRecord, , _ptsz, 2000, (CUevent event, CUstream handle), )
API(cuEventQuery, , 2000, (CUevent event), )
API(cuEventSynchronize, , 2000, (CUevent event), REQUIRE(event, INVALID_HANDLE); delay())
