# What hangscope sets before it attaches or opens a core. Each line runs alone, so an older cuda-gdb may refuse one.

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

# Without this, 13.5 keeps the modules in memory. With it, the folder is ours to delete.
maintenance set cuda preserve_tmp_data on

# The CUDA attach and detach call functions in the target, and this prints when each begins and ends.
set debug infcall on

# A signal that stops a call abandons it, and the target crashes when the function returns. So signals go to the target
# as they would with no debugger there.
handle SIGHUP SIGQUIT SIGPIPE SIGTERM SIGUSR1 SIGUSR2 SIGCONT SIGXCPU SIGXFSZ SIGPWR nostop noprint pass
handle SIGSEGV SIGBUS SIGFPE SIGILL SIGSYS SIGABRT nostop noprint pass
set unwindonsignal on

# Passed on, these stop every thread, which can wedge a detach, or arrive after the SIGCONT that should have ended them.
handle SIGSTOP SIGTSTP SIGTTIN SIGTTOU nostop print nopass

# Quitting over a warning could be in mid-attach.
maintenance set internal-warning quit no
maintenance set internal-warning corefile no
maintenance set internal-error corefile no
