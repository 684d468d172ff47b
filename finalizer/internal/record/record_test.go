package record

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// A fixed seed by default; -rapid.seed still overrides it.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

func checkAgainstJSON(t rapid.TB, text string) {
	var want Admission
	err := json.Unmarshal([]byte(text), &want)
	if got, ok := decode(text); ok != (err == nil) || ok && got != want {
		t.Fatalf("%q gives %+v, %t; encoding/json gives %+v, %v", text, got, ok, want, err)
	}
}

var usual = []Admission{
	{UID: "6f-1", ParentNamespace: "ns", ParentName: "a.b", ParentUID: "7e-2"},
	{UID: "6f-1", ParentName: "system:a", ParentUID: "7e-2"},
}

func TestUsualValuesAreDecodedWithoutAllocating(t *testing.T) {
	for _, want := range usual {
		text := want.Encode()
		var got Admission
		if allocs := testing.AllocsPerRun(10, func() { got, _ = decode(text) }); allocs != 0 || got != want {
			t.Errorf("%s gives %+v with %v allocations", text, got, allocs)
		}
	}
}

func TestDecodeAgreesWithJSONAfterEveryEditOfAByteOrCut(t *testing.T) {
	for _, a := range usual {
		text := a.Encode()
		for at := range len(text) + 1 {
			for b := range 256 {
				edited := text[:at] + string([]byte{byte(b)})
				checkAgainstJSON(t, edited+text[at:])
				checkAgainstJSON(t, edited+text[min(at+1, len(text)):])
			}
			for end := at; end <= len(text); end++ {
				checkAgainstJSON(t, text[:at]+text[end:])
			}
		}
	}
}

func TestDecodeAgreesWithJSON(t *testing.T) {
	value := rapid.OneOf(rapid.StringMatching(`[a-z0-9.-]{0,8}`), rapid.StringMatching(`[ -~]{0,8}`), rapid.String())
	scrap := rapid.OneOf(value, rapid.SampledFrom([]string{
		`\"`, `\\`, `\u0041`, "\xff", "null", `,"uid":"x"`, `,"UID":"x"`, `,"parentNamespace":""`, `,"later":[1]`, `","parentName":"`,
	}))
	rapid.Check(t, func(t *rapid.T) {
		text := Admission{
			types.UID(value.Draw(t, "uid")), value.Draw(t, "namespace"), value.Draw(t, "name"), types.UID(value.Draw(t, "parent")),
		}.Encode()
		checkAgainstJSON(t, text)
		for range rapid.IntRange(1, 3).Draw(t, "edits") {
			insert := scrap.Draw(t, "scrap")
			for at := range len(text) + 1 {
				checkAgainstJSON(t, text[:at]+insert+text[at:])
			}
			at := rapid.IntRange(0, len(text)).Draw(t, "at")
			text = text[:at] + insert + text[at:]
		}
	})
}
