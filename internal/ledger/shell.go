package ledger

// Shell is what a session carries from one command to the next. It holds no secret.
type Shell struct {
	// Dir is empty for the top of the workspace. Previous is where `cd -` leads.
	Dir      string            `json:"dir,omitzero"`
	Previous string            `json:"previous,omitzero"`
	Env      map[string]string `json:"env,omitempty"`
	// Hidden names the file on the worker that has each value which is secret, long or not UTF-8.
	Hidden map[string]string `json:"hidden,omitempty"`
	// Unset lists the sandbox's own variables that have been removed.
	Unset []string `json:"unset,omitempty"`
}
