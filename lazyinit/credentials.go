package lazyinit

import (
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/safereconcile/safereconcile/internal/text"
)

// Credentials is one immutable reading of a [Source]. It prints as "[redacted]"
// with fmt, JSON and slog, and is safe for concurrent use. The zero value has no
// keys.
type Credentials struct {
	// values is a function because printers that use reflection, as fmt does
	// for an unexported field, cannot look inside one.
	values func() map[string]string
}

// NewCredentials copies data. Use it to test a builder without a guard.
func NewCredentials(data map[string][]byte) Credentials {
	values := make(map[string]string, len(data))
	for key, value := range data {
		values[key] = string(value)
	}
	return Credentials{func() map[string]string { return values }}
}

// Text returns a required key as text, without what editors and shells add: a
// byte order mark, the last LF or CRLF, and blank lines after it. UTF-16 with
// such a mark, which Windows PowerShell writes, is decoded. Spaces within a line
// and at its ends are kept. The error names the key if it is missing, blank or
// not text.
func (c Credentials) Text(key string) (string, error) {
	raw, err := c.required(key)
	if err != nil {
		return "", err
	}
	value := decodeText(raw)
	if strings.TrimSpace(value) == "" {
		return "", &keyError{key, "is empty"}
	}
	if !utf8.ValidString(value) || strings.ContainsRune(value, 0) {
		return "", &keyError{key, "is not UTF-8 text; save it as UTF-8, or read it with Bytes"}
	}
	return value, nil
}

// Bytes returns a copy of a required key, exactly as stored. The error names the
// key if it is missing or empty.
func (c Credentials) Bytes(key string) ([]byte, error) {
	raw, err := c.required(key)
	if err != nil {
		return nil, err
	}
	return []byte(raw), nil
}

// Has reports whether an optional key is present and not blank.
func (c Credentials) Has(key string) bool {
	return strings.TrimSpace(decodeText(c.content()[key])) != ""
}

// Keys returns the names of all keys, sorted.
func (c Credentials) Keys() []string { return slices.Sorted(maps.Keys(c.content())) }

// Format writes "[redacted]", whatever the verb.
func (Credentials) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText returns "[redacted]", for JSON, YAML and other encoders.
func (Credentials) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// LogValue returns "[redacted]".
func (Credentials) LogValue() slog.Value { return slog.StringValue(redacted) }

func (c Credentials) content() map[string]string {
	if c.values == nil {
		return nil
	}
	return c.values()
}

func (c Credentials) isZero() bool { return c.values == nil }

func (c Credentials) equal(other Credentials) bool { return maps.Equal(c.content(), other.content()) }

func (c Credentials) required(key string) (string, error) {
	raw, found := c.content()[key]
	if !found {
		return "", &keyError{key, fmt.Sprintf("is missing; found %q", c.Keys())}
	}
	if raw == "" {
		return "", &keyError{key, "is empty"}
	}
	return raw, nil
}

type keyError struct{ key, problem string }

func (e *keyError) Error() string { return fmt.Sprintf("%skey %q %s", errorPrefix, e.key, e.problem) }

// decodeText leaves malformed input undecoded, for Text to refuse.
func decodeText(raw string) string {
	if decoded, ok := text.Decode([]byte(raw)); ok {
		raw = string(decoded)
	}
	// Cut at the first line end after the content. Spaces before it may be part
	// of a password.
	content := len(strings.TrimRight(raw, " \t\r\n"))
	if lineEnd := strings.IndexAny(raw[content:], "\r\n"); lineEnd >= 0 {
		return raw[:content+lineEnd]
	}
	return raw
}
