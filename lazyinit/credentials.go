package lazyinit

import (
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/safereconcile/safereconcile/internal/text"
	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
	"github.com/safereconcile/safereconcile/lazyinit/internal/secret"
)

// Credentials is one immutable reading of a [Source]. It prints as "[redacted]"
// with fmt, JSON and slog, and is safe for concurrent use. The zero value has no
// keys.
type Credentials struct {
	// load is a function because printers that use reflection, as fmt does for
	// an unexported field, cannot look inside one.
	load func() *content
}

type content struct {
	values map[string]string
	// index is made at the first failure, which most credentials never see.
	index func() *secret.Index
}

// NewCredentials copies data. Use it to test a builder without a guard.
func NewCredentials(data map[string][]byte) Credentials {
	return joinReadings([]part{{}}, []feed.Reading{feed.Found(data)})
}

// joinReadings takes one reading for each part.
func joinReadings(parts []part, readings []feed.Reading) Credentials {
	c := &content{values: map[string]string{}}
	var secrets []string
	for i, p := range parts {
		for key, value := range readings[i].Data {
			key = keyPath(p.Path, key)
			c.values[key] = value
			if !slices.ContainsFunc(p.Public, func(dir string) bool { return dir == "" || strings.HasPrefix(key+"/", dir+"/") }) {
				secrets = append(secrets, value)
			}
		}
	}
	c.index = sync.OnceValue(func() *secret.Index {
		for _, value := range secrets {
			secrets = append(secrets, decodeText(value))
		}
		return secret.NewIndex(secrets)
	})
	return Credentials{func() *content { return c }}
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
	return strings.TrimSpace(decodeText(c.values()[key])) != ""
}

// Keys returns the names of all keys, sorted.
func (c Credentials) Keys() []string { return slices.Sorted(maps.Keys(c.values())) }

// Format writes "[redacted]", whatever the verb.
func (Credentials) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, secret.Redacted) }

// MarshalText returns "[redacted]", for JSON, YAML and other encoders.
func (Credentials) MarshalText() ([]byte, error) { return []byte(secret.Redacted), nil }

// LogValue returns "[redacted]".
func (Credentials) LogValue() slog.Value { return slog.StringValue(secret.Redacted) }

func (c Credentials) values() map[string]string {
	if c.isZero() {
		return nil
	}
	return c.load().values
}

func (c Credentials) isZero() bool { return c.load == nil }

func (c Credentials) equal(other Credentials) bool {
	return c.isZero() == other.isZero() && maps.Equal(c.values(), other.values())
}

func (c Credentials) required(key string) (string, error) {
	raw, found := c.values()[key]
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
