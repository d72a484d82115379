# What hangscope sets before it attaches or opens a core. Each line is sent alone, so an older cuda-gdb may refuse one.

set confirm off
set pagination off
set width 0
set language c
set debuginfod enabled off
set auto-load gdb-scripts off
set auto-load python-scripts off

# Memory is read as arrays, which must come back whole.
set max-value-size unlimited
set print elements unlimited
set print repeats unlimited
set print frame-arguments none

# The CUDA attach calls a function in the target. A routine signal must not stop that call, and any other
# must not leave the thread in a frame that only cuda-gdb can return from.
handle SIGHUP SIGPIPE SIGUSR1 SIGUSR2 nostop noprint pass
set unwindonsignal on

# Quitting over a warning could be in mid-attach.
maintenance set internal-warning quit no
maintenance set internal-warning corefile no
maintenance set internal-error corefile no
