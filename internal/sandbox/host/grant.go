// Package host runs one program on the real machine, without a shell and with as few rights as
// its job allows.
package host

// Grant is what a rule allows one pipeline of a job in the host tier.
type Grant struct {
	// Rule names the pipeline's first command. Without one, the whole pipeline runs in a sandbox.
	Rule string `json:"rule,omitzero"`
	// Writes lists the files and folders that the command may change.
	Writes []string `json:"writes,omitempty"`
	// Privileged is set for one of the worker's own actions, which run unconfined.
	Privileged bool `json:"privileged,omitzero"`
}

// Binary identifies a program that ran on the host.
type Binary struct {
	// Path has its symlinks resolved.
	Path   string `json:"path"`
	SHA256 string `json:"sha256"`
	User   string `json:"user"`
}
