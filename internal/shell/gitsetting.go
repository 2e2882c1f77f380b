package shell

import (
	"slices"
	"strings"
)

// GitSettingRuns reports whether a git setting makes git run a program, or load more settings.
func GitSettingRuns(key, value string) bool {
	key = strings.ToLower(key)
	section, rest, _ := strings.Cut(key, ".")
	name := rest[strings.LastIndexByte(rest, '.')+1:]
	switch strings.ToLower(value) {
	case "", "true", "false", "yes", "no", "on", "off", "0", "1":
		// None of these is a harmful program, but any is a folder or file.
		return name == "hookspath" || name == "path" && strings.HasPrefix(section, "include") ||
			section == "protocol" && name == "allow"
	}
	switch section {
	case "alias":
		// An alias that only names a subcommand is harmless unless it passes an option that takes a program.
		return strings.ContainsAny(value, `!'"\`) || slices.ContainsFunc(strings.Fields(value), isRunningGitWord) ||
			strings.HasPrefix(strings.TrimSpace(value), "-")
	case "pager", "include", "includeif", "filter", "hook":
		return true
	case "submodule":
		return strings.HasPrefix(value, "!") || strings.HasPrefix(value, "ext::")
	case "protocol":
		return name == "allow" && value != "never" && rest != "file.allow"
	case "url":
		return strings.HasPrefix(rest, "ext::")
	}
	switch name {
	case "hookspath", "fsmonitor", "editor", "pager", "sshcommand", "askpass", "gitproxy", "alternaterefscommand",
		"external", "command", "textconv", "driver", "cmd", "path", "helper", "program", "defaultkeycommand",
		"difffilter", "uploadpack", "receivepack", "vcs", "packobjectshook", "templatedir", "browser", "viewer",
		"tool", "guitool", "httpd", "tunnel", "smtpserver", "tocmd", "cccmd", "headercmd", "sendmailcmd", "recentobjectshook":
		return value != "/dev/null"
	case "url", "pushurl":
		return strings.HasPrefix(value, "ext::")
	}
	return false
}

func isRunningGitWord(word string) bool {
	for _, prefix := range []string{"-x", "-O", "--exec", "--ext", "--upload-pack", "--receive-pack", "--open-files", "--template"} {
		if strings.HasPrefix(word, prefix) {
			return true
		}
	}
	return slices.Contains([]string{"run", "foreach", "filter-branch", "config"}, word)
}

// steersGit reports whether writing to a path can make a later git command run code.
func steersGit(path string) bool {
	return strings.Contains(path, "/.git/") || path == Home+"/.gitconfig" || Within(path, Home+"/.config/git")
}

// gitSetting follows `git -c key=value` and `git config key value`.
func (c *call) gitSetting(arg argument) {
	key, text, _ := strings.Cut(arg.text, "=")
	if arg.operand {
		if len(c.operands) < 2 {
			return
		}
		key, text = arg.text, c.operands[1].text
	}
	if !strings.Contains(key, Unknown) && !GitSettingRuns(key, text) {
		return
	}
	key = strings.ToLower(key)
	shell, bang := strings.CutPrefix(text, "!")
	pager := key == "core.pager"
	if !pager || arg.operand {
		c.kind = KindRun
	}
	if !arg.operand && (bang || pager || key == "core.editor" || key == "core.sshcommand" || key == "core.fsmonitor" || key == "diff.external") {
		c.a.helperCommand(arg.with(shell))
	}
}
