package stack

import (
	"bufio"
	"fmt"
	"os"
	"strings"

	"github.com/sluice/sluice/internal/textsafe"
)

// noticePrefix starts the lines that a starting stack has for a person.
const noticePrefix = "sluice note: "

func notice(line string) { fmt.Fprintln(os.Stderr, noticePrefix+textsafe.Visible(line)) }

// notices passes those lines on from the log of a stack that a command has started.
type notices struct {
	log     *bufio.Reader
	partial string
}

func (n *notices) relay() {
	for {
		text, err := n.log.ReadString('\n')
		if n.partial += text; err != nil {
			return
		}
		if strings.HasPrefix(n.partial, noticePrefix) {
			fmt.Fprint(os.Stderr, n.partial)
		}
		n.partial = ""
	}
}
