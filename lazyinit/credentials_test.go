package lazyinit

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"unicode/utf16"

	"k8s.io/apimachinery/pkg/util/dump"
	"pgregory.net/rapid"
)

func inUTF16(order binary.AppendByteOrder, text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func utf16LE(text string) string { return inUTF16(binary.LittleEndian, text) }

func TestTextIsTheSameHoweverItWasSaved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.StringMatching(` ?([!-~][ -~\r\n]*)?[!-~é😀] ?`).Draw(t, "text")
		saved := want + rapid.SampledFrom([]string{"", "\n", "\r\n", "\n\n", "\r\n \t\r\n"}).Draw(t, "ending")
		saved = rapid.SampledFrom([]string{saved, "\ufeff" + saved, utf16LE(saved), inUTF16(binary.BigEndian, saved)}).Draw(t, "saved")

		creds := NewCredentials(withPassword(saved))
		if got, err := creds.Text("password"); got != want || err != nil || !creds.Has("password") {
			t.Fatalf("Text is %q, %v", got, err)
		}
		if raw, err := creds.Bytes("password"); string(raw) != saved || err != nil {
			t.Fatalf("Bytes is %q, %v", raw, err)
		}
	})
}

func TestUnusableKeyIsNamedAndNotQuoted(t *testing.T) {
	const notText = "is not UTF-8 text; save it as UTF-8, or read it with Bytes"
	for value, problem := range map[string]string{
		"": "is empty", "\r\n": "is empty", "\ufeff \n": "is empty",
		"caf\xe9": notText, "p\x00w\x00": notText, "\xff\xfe\x00\xd8": notText, "\xff\xfea": notText,
	} {
		creds := NewCredentials(withPassword(value))
		if _, err := creds.Text("password"); err == nil || err.Error() != `lazyinit: key "password" `+problem {
			t.Errorf("%q: got %v, want %s", value, err, problem)
		}
		if creds.Has("password") != (problem == notText) {
			t.Errorf("%q: Has is wrong", value)
		}
	}
	if _, err := (Credentials{}).Bytes("token"); err == nil || !strings.Contains(err.Error(), `"token" is missing`) {
		t.Errorf("got %v", err)
	}
}

func TestCredentialsShareNoMemory(t *testing.T) {
	data := withPassword("hunter2")
	creds := NewCredentials(data)
	clear(data["password"])
	raw, _ := creds.Bytes("password")
	clear(raw)
	if got, _ := creds.Text("password"); got != "hunter2" {
		t.Errorf("got %q", got)
	}
}

func TestCredentialsPrintRedacted(t *testing.T) {
	creds := NewCredentials(withPassword("hunter2"))
	type holder struct {
		Exported   Credentials
		unexported Credentials
	}
	for _, value := range []any{creds, &creds, []Credentials{creds}, holder{creds, creds}} {
		var text, structured bytes.Buffer
		slog.New(slog.NewTextHandler(&text, nil)).Info("", "creds", value)
		slog.New(slog.NewJSONHandler(&structured, nil)).Info("", "creds", value)
		encoded, err := json.Marshal(value)
		if err != nil {
			t.Fatal(err)
		}
		outputs := []string{text.String(), structured.String(), string(encoded)}
		for _, verb := range strings.Fields("%v %+v %#v %s %q %x %X %d %t %e %c %U %10.3s") {
			outputs = append(outputs, fmt.Sprintf(verb, value))
		}
		for _, output := range outputs {
			if !strings.Contains(output, "[redacted]") {
				t.Errorf("%T printed as %s", value, output)
			}
		}
		// These two go around Format.
		outputs = append(outputs, dump.Pretty(value), fmt.Sprintf("%p", value))
		if all := strings.Join(outputs, "\n"); strings.Contains(all, "hunter2") || strings.Contains(all, "68756e74") {
			t.Errorf("%T leaked:\n%s", value, all)
		}
	}
}
