// Package guest defines the account and environment that a command finds in any sandbox.
package guest

import (
	"fmt"

	"github.com/sluice/sluice/internal/sandbox"
)

const (
	// User is the name of the account.
	User = "agent"
	// Hostname is the name of the machine.
	Hostname = "sluice"
	// CacheDir is where [sandbox.Spec.Cache] appears.
	CacheDir = sandbox.HomeDir + "/.cache"
	// RunDir holds the files that Sluice adds to the root.
	RunDir = "/run/sluice"

	gitConfig = RunDir + "/gitconfig"
	// standIn replaces root as a user or group id.
	standIn = 1000
)

// ID returns the id that a command has when this user or group id owns the workspace.
func ID(owner int) int {
	if owner == 0 {
		return standIn
	}
	return owner
}

// Env returns the base environment, without PATH.
func Env() map[string]string {
	return map[string]string{
		"HOME":                sandbox.HomeDir,
		"USER":                User,
		"LOGNAME":             User,
		"SHELL":               "/bin/bash",
		"LANG":                "C.UTF-8",
		"TERM":                "dumb",
		"PAGER":               "cat",
		"EDITOR":              "false",
		"GIT_TERMINAL_PROMPT": "0",
		"GIT_CONFIG_SYSTEM":   gitConfig,
		// Go and pip use ~/.cache unasked.
		"npm_config_cache": CacheDir + "/npm",
	}
}

// Email returns the value of EMAIL, which git uses when no config names an address.
func Email(agent string) string {
	if agent == "" {
		agent = User
	}
	return agent + "@sluice.invalid"
}

// Files returns the contents of the generated files, by path.
func Files(uid, gid int) map[string]string {
	return map[string]string{
		// Git takes its fallback author name from the account's full name.
		"/etc/passwd": fmt.Sprintf("root:x:0:0:root:/root:/bin/bash\n%s:x:%d:%d:Sluice agent:%s:/bin/bash\n"+
			"nobody:x:65534:65534:nobody:/:/bin/false\n", User, uid, gid, sandbox.HomeDir),
		"/etc/group":    fmt.Sprintf("root:x:0:\n%s:x:%d:\nnogroup:x:65534:\n", User, gid),
		"/etc/hostname": Hostname + "\n",
		"/etc/hosts":    "127.0.0.1 localhost " + Hostname + "\n::1 localhost\n",
		// The index records owners and inodes, which can differ inside. Without checkStat, git
		// would read every file again and its plumbing would call a clean tree dirty.
		gitConfig: "[include]\n\tpath = /etc/gitconfig\n[core]\n\tcheckStat = minimal\n",
	}
}
