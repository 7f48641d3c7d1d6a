// The figures that the command put in the page.

const DATA = JSON.parse(document.getElementById("data").textContent);

/** The values that `pack` in bins.rs made text of. */
function unpack(text) {
  const octets = atob(text);
  const bits = new Uint32Array(octets.length / 3);
  for (let at = 0; at < octets.length; at++) {
    bits[Math.floor(at / 3)] |= octets.charCodeAt(at) << (23 - 8 * (at % 3));
  }
  return new Float32Array(bits.buffer);
}

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/** The greatest value, where NaN stands for none. */
function greatest(values) {
  return values.reduce((most, value) => (value > most ? value : most), 0);
}

/** Time bins, in seconds of the job. The first and the last reach to its start and its end. */
class Bins {
  constructor({ first_edge_s, width_s, len }) {
    Object.assign(this, { firstEdge: first_edge_s, width: width_s, length: len });
  }

  start(bin) {
    if (bin <= 0) return 0;
    return bin >= this.length ? DATA.run_time_s : this.firstEdge + (bin - 1) * this.width;
  }

  seconds(bin) {
    return this.start(bin + 1) - this.start(bin);
  }

  middle(bin) {
    return this.start(bin) + this.seconds(bin) / 2;
  }

  at(time) {
    return clamp(Math.floor((time - this.firstEdge) / this.width) + 1, 0, this.length - 1);
  }

  label(bin) {
    const step = Math.min(this.width, DATA.run_time_s) / 10;
    return [bin, bin + 1].map((edge) => moment(this.start(edge), step, DATA.run_time_s)).join(" to ");
  }
}
