package main

import (
	"fmt"
	"image/color"
	"os"
	"testing"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/httpretry/httpretry/internal/sim"
)

const picturePath = "../docs/load.png"

// One for each contender shown, from Okabe and Ito's palette for colour-blind readers.
var colours = []color.RGBA{{0, 114, 178, 255}, {120, 120, 120, 255}, {213, 94, 0, 255}, {230, 159, 0, 255}, {0, 158, 115, 255}}

func picture(t *testing.T) {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	panels := [][]*plot.Plot{{
		panel(t, sim.FleetTight, "100 clients: the server restarts from 10 s to 15 s", 60),
		panel(t, sim.FleetStall, "100 clients: its queue stalls from 10 s to 15 s", 60),
	}}
	image := vgimg.NewWith(vgimg.UseWH(11*vg.Inch, 4.4*vg.Inch), vgimg.UseDPI(130))
	tiles := draw.Tiles{Rows: 1, Cols: 2, PadX: 24, PadTop: 8, PadBottom: 8, PadLeft: 8, PadRight: 12}
	for i, canvas := range plot.Align(panels, tiles, draw.New(image))[0] {
		panels[0][i].Draw(canvas)
	}
	file := must(os.Create(picturePath))
	must(vgimg.PngCanvas{Canvas: image}.WriteTo(file))
	if err := file.Close(); err != nil {
		t.Fatal(err)
	}
}

func panel(t *testing.T, s sim.Scenario, title string, seconds int) *plot.Plot {
	t.Helper()
	p := plot.New()
	p.Title.Text = title
	p.Title.TextStyle.Font.Size = 14
	p.X.Label.Text = "seconds"
	p.Y.Label.Text = "requests received a second"
	p.Legend.TextStyle.Font.Size = 10
	p.Legend.Top = true
	p.Legend.Padding = 2

	var lines []plot.Plotter
	for i, c := range contenders[:len(colours)] {
		r := play(t, s, c.client)
		points := make(plotter.XYs, seconds)
		for second := range points {
			points[second] = plotter.XY{X: float64(second), Y: float64(r.PerSecond[second])}
		}
		line := must(plotter.NewLine(points))
		line.Color = colours[i]
		line.StepStyle = plotter.PostStep
		line.Width = 1.2
		if i == 0 {
			line.Width = 3
		}
		lines = append([]plot.Plotter{line}, lines...) // ours on top
		p.Legend.Add(fmt.Sprintf("%s: %.1f%% of calls fail", c.name, r.FailedPercent()), line)
	}
	p.Add(lines...)
	p.Y.Min, p.Y.Max = 0, 1600 // leaves room for the legend
	p.X.Tick.Marker, p.Y.Tick.Marker = every(5), every(200)
	return p
}

func every(step int) plot.TickerFunc {
	return func(_, most float64) (ticks []plot.Tick) {
		for n := 0; float64(n) <= most; n += step {
			ticks = append(ticks, plot.Tick{Value: float64(n), Label: fmt.Sprint(n)})
		}
		return ticks
	}
}
