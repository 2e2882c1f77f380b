// Package native isolates commands with Linux namespaces, seccomp, Landlock and cgroups.
//
// A [Backend] owns one zygote: this program, executed again as the first process of a PID
// namespace. The zygote builds each sandbox on a thread of its own, starts bash in it, and
// hands the descriptors to the worker, which then talks to the shell directly.
//
// The package is empty on other systems. docs/sandbox.md says what is and is not protected.
package native
