package output

import "bytes"

const (
	pemDashes = "-----"
	pemBegin  = pemDashes + "BEGIN "
	pemEnd    = pemDashes + "END "

	// minKeyLine is shorter than any full line of a key, and longer than most words.
	minKeyLine = 32
	// maxKeyGap bounds what stands between two lines of a key: a diff's sign, a log's prefix,
	// the quotes of a string literal, PEM's own headers.
	maxKeyGap = 256
)

// findPrivateKey finds a PEM or PGP private key by its header and the lines of base64 after it,
// whatever wraps them. A header alone is source code. Without its footer, a key ends with its
// last line, so that the rest of the output survives.
func findPrivateKey(s *scanner, i int) int {
	if s.start = i; !s.has(i, pemBegin) {
		return 0
	}
	at := s.afterKeyLabel(i + len(pemBegin))
	if at == 0 {
		return 0
	}
	end, lastWasFull := 0, false
	for gapEnd := at + maxKeyGap; at < gapEnd && at < i+maxPrivateKey && s.at(at) != 0; {
		if s.has(at, pemBegin) {
			break
		}
		if s.has(at, pemEnd) {
			if footerEnd := s.afterKeyLabel(at + len(pemEnd)); end > 0 && footerEnd > 0 {
				return footerEnd
			}
			break
		}
		next := s.run(keyBody, at, maxToken)
		line := bytes.TrimRight(s.data[at:next], `\`)
		// A key that was cut off can end in a short line.
		adjacent := lastWasFull && at-end <= len("\r\n-")
		full := len(line) >= minKeyLine && (adjacent || mixesCase(line))
		if full || adjacent && len(line) > 1 && (mixesCase(line[1:]) || mixesLettersAndDigits(line)) {
			end, lastWasFull = at+len(line), full
			gapEnd = end + maxKeyGap
		}
		at = max(next, at+1)
	}
	return end
}

// afterKeyLabel returns the end of a label such as "RSA PRIVATE KEY-----" at i, or 0.
func (s *scanner) afterKeyLabel(i int) int {
	const maxLabel = 40
	end := i
	for end < i+maxLabel && (isUpper(s.at(end)) || isDigit(s.at(end)) || s.at(end) == ' ') {
		end++
	}
	if !bytes.Contains(s.data[i:end], []byte("PRIVATE KEY")) || !s.has(end, pemDashes) {
		return 0
	}
	return end + len(pemDashes)
}
