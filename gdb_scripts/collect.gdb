# Collects a log of a hung CUDA process for `hangscope analyze`. It needs cuda-gdb alone, and only reads.
#
#   cuda-gdb -nx -p PID              (or: cuda-gdb -nx, then: target cudacore FILE)
#   (cuda-gdb) source collect.gdb
#   (cuda-gdb) detach
#
# The log is added to hangscope-gdb.log in the working directory. It holds the kernels' code and parameters,
# some registers, and small windows of GPU memory.
#
# An error ends a gdb script, so whatever may fail runs under `frame apply 1 -q -s`, which also drops the output of a
# failed command and puts the focus back. Commands are echoed as if typed, because the log has to show them.

set pagination off
set width 0
set trace-commands off
set print elements unlimited
set print repeats 10
set print pretty off
set print array off
set print array-indexes off
set logging file hangscope-gdb.log
set logging overwrite off
set logging enabled on

# These keep the pause and the log short on a full GPU.
set $hs_probes_left = 4000
set $hs_threads_left = 200
set $hs_windows_left = 256
set $hs_functions_left = 32

# gdb has no sets, so each thing seen gets a variable that holds the number of the run.
init-if-undefined $hs_run = 0
set $hs_run = $hs_run + 1

# Sets $hs_new to whether this run has yet to see the kind $arg0 with the numbers $arg1 and $arg2.
define hs_first_time
  eval "init-if-undefined $hs_$arg0_%lx_%lx = 0", $arg1, $arg2
  eval "set $hs_new = $hs_$arg0_%lx_%lx != $hs_run", $arg1, $arg2
  eval "set $hs_$arg0_%lx_%lx = $hs_run", $arg1, $arg2
end

define hs_touch
  eval "set $hs_word = *($arg0 unsigned*)%#lx", $hs_at + 4 * ($hs_try - 1)
  set $hs_words = $hs_try
end

# Prints as many as can be read of $arg2 words at address $arg1 of space $arg0, and leaves their count in $hs_words.
define hs_memory
  set $hs_at = (unsigned long) $arg1
  set $hs_words = 0
  set $hs_try = 1
  frame apply 1 -q -s hs_touch $arg0
  set $hs_try = $arg2
  set $hs_too_many = $hs_try + 1
  while $hs_words && $hs_words + 1 < $hs_too_many
    frame apply 1 -q -s hs_touch $arg0
    if $hs_words != $hs_try
      set $hs_too_many = $hs_try
    end
    set $hs_try = ($hs_words + $hs_too_many) / 2
  end
  if $hs_words
    printf "(cuda-gdb) p/x *($arg0 unsigned*)%#lx@%d\n", $hs_at, $hs_words
    eval "frame apply 1 -q -s p/x *($arg0 unsigned*)%#lx@%d", $hs_at, $hs_words
  end
end

# Prints $arg0 words of global memory around $hs_pointer, if that looks like an address.
define hs_window
  if $hs_pointer >> 32 && !($hs_pointer >> 48) && $hs_windows_left > 0
    set $hs_pointer = $hs_pointer & ~63UL
    hs_first_time window $hs_pointer $arg0
    if $hs_new
      hs_memory @global $hs_pointer $arg0
      set $hs_windows_left = $hs_windows_left - ($hs_words > 0)
    end
  end
end

define hs_bank
  eval "set $hs_word = *(unsigned*)$_cuda_const_bank(0,%d)", 4 * $arg0 - 4
  printf "(cuda-gdb) p/x *(unsigned*)$_cuda_const_bank(0,0)@%d\n", $arg0
  p/x *(unsigned*)$_cuda_const_bank(0,0)@$arg0
  set $hs_has_bank = 1
end

# Bank 0 holds the driver's words and then, from an offset that depends on the architecture, the parameters.
define hs_parameters
  if !$hs_words
    set $hs_has_bank = 0
    hs_memory @parameter $arg0 1200
    set $hs_parameter = 0
    set $hs_parameter_words = $hs_words
    while $hs_parameter + 1 < $hs_parameter_words
      set $hs_pointer = *(@parameter unsigned long*)($arg0 + 4 * $hs_parameter)
      hs_window 256
      set $hs_parameter = $hs_parameter + 2
    end
    set $hs_words = $hs_parameter_words
  end
end

define hs_cluster
  echo (cuda-gdb) p clusterDim\n
  p clusterDim
end

define hs_kernel
  # This fails on a host thread.
  set $hs_word = blockIdx.x
  cuda kernel block thread
  echo (cuda-gdb) info cuda threads\n
  info cuda threads
  set cuda coalescing off
  echo (cuda-gdb) info cuda blocks\n
  frame apply 1 -q -s info cuda blocks
  set cuda coalescing on
  frame apply 1 -q -s hs_cluster
  echo (cuda-gdb) bt\n
  frame apply 1 -q -s bt 32
  echo (cuda-gdb) disassemble\n
  frame apply -1 -q -c disassemble
  set $hs_has_bank = 0
  frame apply 1 -q -s hs_bank 224
  if !$hs_has_bank
    frame apply 1 -q -s hs_bank 132
  end
  if !$hs_has_bank
    frame apply 1 -q -s hs_bank 88
  end
  set $hs_words = 0
  frame apply 1 -q -s hs_parameters 0x160
  frame apply 1 -q -s hs_parameters 0x210
  frame apply 1 -q -s hs_parameters 0x380
  set $hs_kernels = $hs_kernels + 1
end

define hs_numbered_kernel
  eval "cuda kernel %d", $hs_number
  hs_kernel
end

# Inlined frames share their caller's PC, so this passes over the kernel itself.
define hs_callee
  hs_first_time function $pc 0
  if $hs_new && (unsigned long) $pc != $hs_kernel_pc && $hs_functions_left > 0
    set $hs_functions_left = $hs_functions_left - 1
    echo (cuda-gdb) disassemble\n
    disassemble
  end
end

define hs_register_windows
  set $hs_register = 0
  while $hs_register < $arg1
    eval "set $hs_pointer = (unsigned) $$arg0%d | (unsigned long) (unsigned) $$arg0%d << 32", $hs_register, $hs_register + 1
    hs_window 32
    set $hs_register = $hs_register + 2
  end
end

define hs_fault
  set $hs_word = (unsigned long) $errorpc + 0
  set $hs_has_fault = 1
  echo (cuda-gdb) info cuda lanes\n
  info cuda lanes
end

define hs_switch
  if $hs_lane < 0
    eval "cuda device %d sm %d warp %d", $hs_device, $hs_sm, $hs_warp
  else
    eval "cuda device %d sm %d warp %d lane %d", $hs_device, $hs_sm, $hs_warp, $hs_lane
  end
end

define hs_thread
  hs_switch
  cuda device sm warp kernel block thread
  echo (cuda-gdb) info registers\n
  info registers
  echo (cuda-gdb) bt\n
  frame apply 1 -q -s bt 32
  frame apply 1 -q -s hs_fault
  hs_first_time shared $hs_cta $hs_sm
  if $hs_new
    frame apply 1 -q -s hs_memory @shared 0 512
    if !$hs_words
      frame apply 1 -q -s hs_memory @shared 0x400 256
    end
  end
  if $hs_new_pc
    frame apply -1 -q -s set $hs_kernel_pc = (unsigned long) $pc
    frame apply 32 -q -s hs_callee
    frame apply 1 -q -s hs_register_windows R 128
    frame apply 1 -q -s hs_register_windows UR 62
  end
end

# Wants a thread at each PC and, while there is room, one at each PC in each CTA. It ends in an error to stay silent.
define hs_probe
  hs_switch
  set $hs_alive = 1
  set $hs_probes_left = $hs_probes_left - 1
  set $hs_cta = blockIdx.x + 0x100000000UL * blockIdx.y + 0x1000000000000UL * blockIdx.z
  hs_first_time pc $pc $hs_device
  set $hs_new_pc = $hs_new
  # Only a warp's own lanes table shows its exception.
  set $hs_owner = $hs_cta + 0x1000000 * $hs_warp * $hs_has_fault
  hs_first_time thread $pc $hs_owner
  set $hs_wanted = $hs_new_pc || ($hs_new && $hs_threads_left > 50)
  frame level 9999
end

define hs_lane
  set $hs_lane = $arg0
  set $hs_wanted = 0
  frame apply 1 -q -s hs_probe
  if $hs_wanted && $hs_threads_left > 0
    set $hs_threads_left = $hs_threads_left - 1
    frame apply 1 -q -s hs_thread
  end
end

define hs_probe_sm
  eval "cuda device %d sm %d", $hs_device, $hs_sm
  set $hs_alive = 1
  frame level 9999
end

define hs_probe_device
  eval "cuda device %d", $hs_device
  set $hs_alive = 1
  frame level 9999
end

define hs_warps
  set $hs_warp = 0
  while $hs_warp < 64 && $hs_probes_left > 0
    set $hs_alive = 0
    hs_lane -1
    if $hs_alive
      hs_lane 1
      hs_lane 16
    end
    set $hs_warp = $hs_warp + 1
  end
end

define hs_sms
  set $hs_sm = 0
  while $hs_sm < 256 && $hs_probes_left > 0
    set $hs_alive = 0
    frame apply 1 -q -s hs_probe_sm
    if $hs_alive
      hs_warps
    end
    set $hs_sm = $hs_sm + 1
  end
end

define hs_collect
  set $hs_has_fault = 0
  set $hs_kernels = 0
  set $hs_number = 0
  while $hs_number < 256
    frame apply 1 -q -s hs_numbered_kernel
    set $hs_number = $hs_number + 1
  end
  # A program that was started under cuda-gdb has higher numbers.
  if !$hs_kernels
    frame apply 1 -q -s hs_kernel
  end
  set $hs_device = 0
  while $hs_device < 16
    set $hs_alive = 0
    frame apply 1 -q -s hs_probe_device
    if $hs_alive
      hs_sms
    end
    set $hs_device = $hs_device + 1
  end
  frame apply 1 -q -s cuda kernel block thread
end

echo hangscope collect.gdb begins\n
show version
set cuda coalescing on
echo (cuda-gdb) info cuda devices\n
info cuda devices
echo (cuda-gdb) info cuda kernels\n
info cuda kernels
hs_collect
echo (cuda-gdb) thread apply all bt\n
thread apply all -s bt 32
echo (cuda-gdb) # hangscope collect.gdb is done\n
set logging enabled off
echo Saved in hangscope-gdb.log. Type `detach` to let the process run on.\n
