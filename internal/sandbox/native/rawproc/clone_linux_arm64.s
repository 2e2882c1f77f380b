#include "go_asm.h"
#include "textflag.h"

#define SYS_exit_group 94
#define SYS_clone3 435

// The child keeps the parent's stack pointer, so it must not touch the stack.
TEXT ·clone(SB), NOSPLIT|NOFRAME, $0-32
	MOVD args+0(FP), R0
	MOVD size+8(FP), R1
	MOVD calls+16(FP), R9
	MOVD $SYS_clone3, R8
	SVC
	CBZ  R0, next
	MOVD R0, ret+24(FP)
	RET

next:
	MOVD call_trap(R9), R8
	MOVD call_args+0(R9), R0
	MOVD call_args+8(R9), R1
	MOVD call_args+16(R9), R2
	MOVD call_args+24(R9), R3
	MOVD call_args+32(R9), R4
	MOVD call_args+40(R9), R5
	SVC
	CMN  $4095, R0
	BCS  failed
	ADD  $call__size, R9
	B    next

failed:
	NEG  R0, R0
	MOVD R0, call_errno(R9)

exit:
	MOVD $127, R0
	MOVD $SYS_exit_group, R8
	SVC
	B    exit
