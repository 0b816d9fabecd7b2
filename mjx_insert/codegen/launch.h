/* The XLA FFI handler that runs a program over a batch on a GPU, in one launch.
 *
 * Its arguments are those of batch.h. Its results are, for each warp, the sums of the outputs, those
 * of the gradient, and room for the slots. */
typedef struct {
  Batch batch;
  const float *shares;
  float *slots;
  int64_t episodes, outputs, weights, floats; /* all but the first are for one warp */
} Launch;

static __global__ void run_warps(Launch launch) {
  Batch batch = launch.batch;
  batch.outputs += blockIdx.x * launch.outputs;
  batch.gradient += blockIdx.x * launch.weights;
  for (int64_t i = LANE; i < launch.outputs; i += LANES) batch.outputs[i] = 0.0f;
  for (int64_t i = LANE; i < launch.weights; i += LANES) batch.gradient[i] = 0.0f;
  __syncwarp();
  lanes *value = launch.slots + blockIdx.x * launch.floats + LANE;
  for (int64_t first = (int64_t)blockIdx.x * LANES; first < launch.episodes; first += (int64_t)gridDim.x * LANES) {
    batch.inputs = launch.batch.inputs + first * batch.row;
    batch.episodes = launch.episodes - first < LANES ? launch.episodes - first : LANES;
    run_program(&batch, LANE < batch.episodes ? launch.shares[first + LANE] : 0.0f, value, &AT(value, batch.code[0]));
  }
}

extern "C" XLA_FFI_Error *handler(XLA_FFI_CallFrame *frame) {
  if (is_asked_for_version(frame)) return NULL;
  XLA_FFI_Stream_Get_Args stream = {XLA_FFI_Stream_Get_Args_STRUCT_SIZE, NULL, frame->ctx, NULL};
#ifdef __CUDACC__
  if (XLA_FFI_Error *error = frame->api->XLA_FFI_Stream_Get(&stream)) return error;
#endif
  void **in = frame->args.args, **out = frame->rets.rets;
  const int64_t episodes = floats_in(in[4]), warps = ((XLA_FFI_Buffer *)out[0])->dims[0];
  const Batch batch = {(int *)data_of(in[0]), (float *)data_of(in[1]), (float *)data_of(in[2]), (float *)data_of(in[3]),
                       (int)(floats_in(in[3]) / episodes), 0, (float *)data_of(out[0]), (float *)data_of(out[1])};
  Launch launch = {batch, (float *)data_of(in[4]), (float *)data_of(out[2]),
                   episodes, floats_in(out[0]) / warps, floats_in(out[1]) / warps, floats_in(out[2]) / warps};
  void *arguments[] = {&launch};
  const cudaError_t status = cudaLaunchKernel(run_warps, dim3(warps), dim3(LANES), arguments, 0, (cudaStream_t)stream.stream);
  return status ? failure(frame, cudaGetErrorString(status)) : NULL;
}
