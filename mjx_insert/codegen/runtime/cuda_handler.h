/* The FFI handler that runs a batch of episodes on a GPU, in one launch with a warp in each block.
 *
 * vm.h lists its arguments. Each of its results has a row for each warp: the sums of the outputs,
 * those of the gradient, and the tape, which is only scratch memory. */
typedef struct {
  Batch batch;
  const float *episode_weights;
  float *tapes;
  int64_t episodes;
  int64_t outputs_per_warp;
  int64_t weights_per_warp;
  int64_t tape_floats_per_warp;
} Launch;

static __global__ void run_warps(Launch launch) {
  Batch batch = launch.batch;
  batch.outputs += blockIdx.x * launch.outputs_per_warp;
  batch.gradient += blockIdx.x * launch.weights_per_warp;
  for (int64_t i = LANE; i < launch.outputs_per_warp; i += LANES) batch.outputs[i] = 0.0f;
  for (int64_t i = LANE; i < launch.weights_per_warp; i += LANES) batch.gradient[i] = 0.0f;
  __syncwarp();
  lanes *values = launch.tapes + blockIdx.x * launch.tape_floats_per_warp + LANE;
  const int64_t stride = (int64_t)gridDim.x * LANES;
  for (int64_t first = (int64_t)blockIdx.x * LANES; first < launch.episodes; first += stride) {
    batch.inputs = launch.batch.inputs + first * batch.row_length;
    batch.episodes = launch.episodes - first < LANES ? launch.episodes - first : LANES;
    const lanes weight = LANE < batch.episodes ? launch.episode_weights[first + LANE] : 0.0f;
    run_bytecode(&batch, weight, values, &AT(values, SLOT_COUNT(batch.code)));
  }
}

extern "C" XLA_FFI_Error *handler(XLA_FFI_CallFrame *frame) {
  if (answer_version_query(frame)) return NULL;
  XLA_FFI_Stream_Get_Args stream = {XLA_FFI_Stream_Get_Args_STRUCT_SIZE, NULL, frame->ctx, NULL};
#ifdef __CUDACC__ /* The tests also compile this for a CPU, which has no stream. */
  if (XLA_FFI_Error *error = frame->api->XLA_FFI_Stream_Get(&stream)) return error;
#endif
  const int64_t warps = result(frame, OUTPUT_SUMS)->dims[0];
  Launch launch;
  launch.batch = batch_of_call(frame);
  launch.episode_weights = (const float *)argument(frame, EPISODE_WEIGHTS)->data;
  launch.tapes = (float *)result(frame, TAPES)->data;
  launch.episodes = element_count(argument(frame, EPISODE_WEIGHTS));
  launch.outputs_per_warp = element_count(result(frame, OUTPUT_SUMS)) / warps;
  launch.weights_per_warp = element_count(result(frame, GRADIENT_SUMS)) / warps;
  launch.tape_floats_per_warp = element_count(result(frame, TAPES)) / warps;
  void *arguments[] = {&launch};
  const cudaError_t status = cudaLaunchKernel(run_warps, dim3(warps), dim3(LANES), arguments, 0,
                                              (cudaStream_t)stream.stream);
  return status ? make_error(frame, cudaGetErrorString(status)) : NULL;
}
