# Draws sweep.txt, whose columns are the size, five latencies and five bandwidths.
set terminal svg size 760,420 font "sans,13" background "white"
set datafile missing "-"
set logscale x 2
set logscale y 10
set xtics ("8 B" 8, "64 B" 64, "512 B" 512, "4 KiB" 4096, "32 KiB" 32768, "256 KiB" 262144, \
	"1 MiB" 1048576)
set xrange [6:1400000]
set xlabel "Message size"
set grid xtics ytics lc "#d0d0d0"
set border 3
set tics nomirror

array names[5] = ["vb\\_roce0, shared memory", "vb\\_roce0, UDP", "vb\\_iwarp0, TCP", \
	"UCX, shared memory", "UCX, TCP"]
set linetype 1 lc "#0072b2" lw 2.5 pt 7 ps 0.6
set linetype 2 lc "#009e73" lw 2.5 pt 5 ps 0.6
set linetype 3 lc "#d55e00" lw 2.5 pt 9 ps 0.7
set linetype 4 lc "#0072b2" lw 1.5 pt 6 ps 0.6 dt 2
set linetype 5 lc "#d55e00" lw 1.5 pt 8 ps 0.7 dt 2

set output "latency.svg"
set title "ib\\_send\\_lat beside UCX tag\\_lat (lower is better)"
set ylabel "One-way latency, µs"
set key top left Left reverse
plot for [i = 1:5] "sweep.txt" using 1:(column(i + 1)) with linespoints title names[i]

set output "bandwidth.svg"
set title "ib\\_send\\_bw beside UCX tag\\_bw (higher is better)"
set ylabel "Bandwidth, GB/s"
set key bottom right
plot for [i = 1:5] "sweep.txt" using 1:(column(i + 6)) with linespoints title names[i]
