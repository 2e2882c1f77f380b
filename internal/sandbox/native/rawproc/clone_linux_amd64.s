#include "go_asm.h"
#include "textflag.h"

#define SYS_exit_group 231
#define SYS_clone3 435

// The child keeps the parent's stack pointer, so it must not touch the stack.
TEXT ·clone(SB), NOSPLIT|NOFRAME, $0-32
	MOVQ args+0(FP), DI
	MOVQ size+8(FP), SI
	MOVQ calls+16(FP), R12
	MOVQ $SYS_clone3, AX
	SYSCALL
	TESTQ AX, AX
	JEQ  next
	MOVQ AX, ret+24(FP)
	RET

next:
	MOVQ call_trap(R12), AX
	MOVQ call_args+0(R12), DI
	MOVQ call_args+8(R12), SI
	MOVQ call_args+16(R12), DX
	MOVQ call_args+24(R12), R10
	MOVQ call_args+32(R12), R8
	MOVQ call_args+40(R12), R9
	SYSCALL
	CMPQ AX, $-4095
	JCC  failed
	ADDQ $call__size, R12
	JMP  next

failed:
	NEGQ AX
	MOVQ AX, call_errno(R12)

exit:
	MOVQ $127, DI
	MOVQ $SYS_exit_group, AX
	SYSCALL
	JMP  exit
